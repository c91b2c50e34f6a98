"""The model's Stripe, disk, lock and clock, and what counts as a flaw in them."""

from dataclasses import dataclass, field


class Flaw(Exception):
    pass


@dataclass
class World:
    now: int = 3600
    clock_reads: int = 0
    effects: tuple = ()
    unseen: frozenset = frozenset()  # effects that no answer has shown
    late: tuple = ()  # a write and its key, on their way
    lands_by: int = 0
    locked: bool = False
    answers: dict = field(default_factory=dict)  # what each key replays
    created: dict = field(default_factory=dict)  # when each effect was made
    files: dict = field(default_factory=dict)

    def copy(self):
        own = {name: dict(getattr(self, name)) for name in ("answers", "created", "files")}
        return World(**vars(self) | own)

    def frozen(self):
        return self.effects, self.locked, frozenset(self.answers.items()), frozenset(self.files.items())

    def answer(self, step):
        """Takes a step with no fault."""
        match step:
            case ("lock",):
                self.locked = True
            case ("now",):
                self.clock_reads += 1
                return self.now
            case ("sleep", seconds):
                self.wait(seconds)
            case ("get", name):
                return self.files.get(name)
            case ("put", name, value):
                self.files[name] = value
            case ("swap", name, old, new):
                if unchanged := self.files.get(name) == old:
                    self.files[name] = new
                return unchanged
            case ("read", _):
                self.land()
                return "found"
            case ("list", write, since):
                kind = write.split()[0]
                # One list shows all of a kind, such as the three refunds of a batch.
                shown = {each for each, at in self.created.items() if each.startswith(kind) and at >= since}
                self.unseen -= shown
                self.land()
                return "found" if write in shown else "empty"
            case ("write", write, key):
                if key and self.late == (write, key):
                    return "unknown"  # 409
                if (answer := self.apply(write, key)) == "ok":
                    self.unseen -= {write}
                self.land()
                return answer

    def apply(self, write, key):
        if key in self.answers:
            return self.answers[key]
        if self.stands(write):
            raise Flaw(f"duplicate {write}")
        self.effects += (write,)
        self.created[write] = self.now
        self.unseen |= {write}
        if key:
            self.answers[key] = "ok"
        return "ok"

    def wait(self, seconds):
        until = self.now + seconds
        if self.late and self.lands_by <= until:
            self.now = self.lands_by
            self.land()
        self.now = until

    def land(self):
        late, self.late = self.late, ()
        if late:
            self.apply(*late)

    def stands(self, write):
        return self.effects.count(write) > (self.effects.count("undo") if write == "payment" else 0)

    def judge(self, intended, endings):
        if "undo" in self.effects and self.stands("transfer") and not self.stands("payment"):
            raise Flaw("excess refund, as the transfer stands")
        if "success" in endings and not all(map(self.stands, intended)):
            raise Flaw("false claim")
