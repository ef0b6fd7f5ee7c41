"""The record of what was read, so that a misreading can be seen."""

from dataclasses import dataclass, field

from pmfkit.io.terminal import counted, printable, quoted


@dataclass(frozen=True, kw_only=True)
class Source:
    """Where ratings came from, and what reading them involved."""

    name: str = "the ratings"
    format: str = ""
    is_file: bool = False
    """Whether it was read from a path, and was not data in memory."""
    columns: dict[str, str] = field(default_factory=dict)
    """For each role that has a column (user, item, rating, time and so on): which one, and why."""
    examples: dict[str, str] = field(default_factory=dict)
    """For each role whose column was taken by position: one of its values, by which a wrong guess shows."""
    ratings: int = 0
    users: int = 0
    items: int = 0
    scale: tuple[float, float] | None = None
    duplicates: int = 0
    """Rows that repeated a pair. `duplicate_rule` says what became of them."""
    duplicate_rule: str = ""
    skipped: dict[str, int] = field(default_factory=dict)
    """The number of rows left out, for each reason."""
    notes: tuple[str, ...] = ()

    def lines(self) -> list[str]:
        """Describe what was read, in plain lines that are safe to print on a terminal."""
        sizes = map(counted, (self.ratings, self.users, self.items), ("rating", "user", "item"), strict=True)
        lines = ["Read {} by {} of {}".format(*sizes) + f" from {self.name}"]
        lines[0] += f" ({self.format})" if self.format else ""
        if self.columns:
            shown = {role: f" like {quoted(value, 30)}" for role, value in self.examples.items()}
            columns = (f"{role} = {how}{shown.get(role, '')}" for role, how in self.columns.items())
            lines.append("Columns: " + ", ".join(columns))
        if self.scale:
            lines.append("Scale: {:g} to {:g}".format(*self.scale))
        if self.duplicates:
            lines.append(f"Duplicates: {counted(self.duplicates, 'row')} ({self.duplicate_rule})")
        lines += [f"Skipped: {counted(count, 'row')} ({why})" for why, count in self.skipped.items()]
        lines += [f"Note: {note}" for note in self.notes]
        return [printable(line) for line in lines]
