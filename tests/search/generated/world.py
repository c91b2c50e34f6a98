"""The model's Stripe, disk and lock, and what counts as a flaw in them."""

from dataclasses import dataclass, field, replace


class Flaw(Exception):
    pass


@dataclass
class World:
    effects: tuple = ()
    unseen: frozenset = frozenset()  # effects that no answer has shown
    late: tuple = ()  # a write and its key, on their way
    locked: bool = False
    answers: dict = field(default_factory=dict)  # what each key replays
    files: dict = field(default_factory=dict)

    def copy(self):
        return replace(self, answers=dict(self.answers), files=dict(self.files))

    def frozen(self):
        return self.effects, self.locked, frozenset(self.answers.items()), frozenset(self.files.items())

    def answer(self, step):
        """Takes a step with no fault."""
        match step:
            case ("lock",):
                self.locked = True
            case ("get", name):
                return self.files.get(name)
            case ("put", name, value):
                self.files[name] = value
            case ("list", write):
                found = write in self.effects
                # One list shows all of a kind, such as the three refunds of a batch.
                self.unseen = frozenset(each for each in self.unseen if each.split()[0] != write.split()[0])
                self.land()
                return "found" if found else "empty"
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
        self.unseen |= {write}
        if key:
            self.answers[key] = "ok"
        return "ok"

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
