from iced_x86 import Code, CpuidFeature, Decoder, DecoderError, Instruction, Mnemonic

_NAMES = {number: name for name, number in vars(CpuidFeature).items() if name.isupper()}
# Compilers emit TZCNT for every level, as older CPUs run it as BSF.
_HARMLESS = (Mnemonic.TZCNT, Mnemonic.INVALID)


class CodeReader:
    def __init__(self) -> None:
        self._instructions: dict[int, Instruction] = {}
        self._cut_instruction = b""

    def add(self, code: bytes, *, continues: bool) -> None:
        if continues:
            code = self._cut_instruction + code
        decoder = Decoder(64, code)
        self._instructions |= {decoded.code: decoded for decoded in decoder}
        is_cut = decoder.last_error == DecoderError.NO_MORE_BYTES
        self._cut_instruction = code[self._instructions[Code.INVALID].ip :] if is_cut else b""

    def features(self) -> set[str]:
        used = (instruction for instruction in self._instructions.values() if instruction.mnemonic not in _HARMLESS)
        return {_NAMES[feature] for instruction in used for feature in instruction.cpuid_features()}
