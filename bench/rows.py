"""A line of the report."""

from dataclasses import dataclass

# Where a target lies beyond the floor, coming this near to the floor stands in for it.
NEAR_FLOOR = 1 / 1.15


@dataclass
class Row:
    """opchain's figure against a peer's, a floor or a fixed limit."""

    name: str
    unit: str
    opchain: float
    against: str
    reference: float
    # How many times better opchain must be; None where the figure is only for the record.
    target: float | None
    more_is_better: bool = False

    @property
    def ratio(self) -> float:
        ours, theirs = self.opchain, self.reference
        return ours / theirs if self.more_is_better else theirs / ours

    @property
    def met(self) -> bool | None:
        return None if self.target is None else self.ratio >= self.target


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"


def describe(row: Row) -> str:
    verdict = {None: "", True: "met", False: "MISSED"}[row.met]
    target = "" if row.target is None else f"target {row.target:.2f}x"
    ours, theirs = f"{figure(row.opchain)} {row.unit}", f"{row.against} {figure(row.reference)}"
    return f"{row.name:55} {ours:24}{theirs:32}{row.ratio:6.2f}x  {target:14}{verdict}".rstrip()
