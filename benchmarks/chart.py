"""The cold compile times as a bar chart."""

from collections.abc import Mapping

_SETS = ("Default ops", "Training set")
_RECIPES = {"documented": "documented recipe", "ninja": "with ninja", "opbake": "opbake"}
_LEFT, _BAR_ROOM, _ROW = 150, 430, 26


def cold_compile_svg(seconds: Mapping[str, float]) -> str:
    measured = [title for title in _SETS if f"{title}: opbake" in seconds]
    scale = _BAR_ROOM / max(seconds[f"{title}: {recipe}"] for title in measured for recipe in _RECIPES)
    parts, y = [], 0
    for title in measured:
        y += _ROW + 6
        parts.append(f'<text x="12" y="{y}" font-weight="bold">{title}, compiled from an empty cache</text>')
        for recipe, label in _RECIPES.items():
            y += _ROW
            taken, colour = seconds[f"{title}: {recipe}"], "#1f6feb" if recipe == "opbake" else "#9aa4b0"
            parts += [
                f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{label}</text>',
                f'<rect x="{_LEFT}" y="{y - 14}" width="{taken * scale:.0f}" height="18" fill="{colour}"/>',
                f'<text x="{_LEFT + taken * scale + 6:.0f}" y="{y}">{taken:.0f} s</text>',
            ]
    font = 'font-family="sans-serif" font-size="13"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="650" height="{y + 18}" {font}>'
    return "\n".join([opening, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
