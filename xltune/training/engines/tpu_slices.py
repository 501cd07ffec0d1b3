"""The TPUs that `--compile_for_tpu` knows."""

from dataclasses import dataclass

from xltune.processors import UserError

GIB = 1 << 30
# By generation: its name in libtpu's TPU_ACCELERATOR_TYPE, and the memory that a chip leaves to programs.
_GENERATIONS = {"v5e": ("v5litepod", int(15.75 * GIB)), "v6e": ("v6e", int(31.25 * GIB))}
# By number of chips. One chip is taken from the smallest layout that libtpu describes without further options.
_LAYOUTS = {1: "2x2", 4: "2x2", 8: "2x4", 16: "4x4", 32: "4x8", 64: "8x8", 128: "8x16", 256: "16x16"}


@dataclass(frozen=True, kw_only=True)
class Slice:
    name: str
    chips: int
    chip_bytes: int
    topology: str
    accelerator_type: str

    @property
    def chips_a_host(self) -> int:
        return self.chips if self.chips <= 8 else 4


SLICES = {
    f"{generation}-{chips}": Slice(
        name=f"{generation}-{chips}",
        chips=chips,
        chip_bytes=chip_bytes,
        topology=f"{generation}:{layout}",
        accelerator_type=f"{prefix}-{max(chips, 4)}",
    )
    for generation, (prefix, chip_bytes) in _GENERATIONS.items()
    for chips, layout in _LAYOUTS.items()
}


def named_slice(name: str) -> Slice:
    if name not in SLICES:
        raise UserError(
            f"--compile_for_tpu={name} is not known. Give {' or '.join(_GENERATIONS)} and the number of chips "
            f"({', '.join(map(str, _LAYOUTS))}), as in v5e-8."
        )
    return SLICES[name]
