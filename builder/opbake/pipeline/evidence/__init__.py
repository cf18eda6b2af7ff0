"""What a build leaves in `dist/<id>/`: its report, summary, SBOM and wheel."""
