"""Single samples, with what the original and the delivered model made of them."""

from typing import Annotated, Literal

from pydantic import Field

from fusewright.optimizer.report.record import Record

MAX_URL = 200_000
_BASE64 = ";base64,[A-Za-z0-9+/]+={0,2}$"

# A page puts these into attributes, so a report cannot make it fetch or run anything.
ImageUrl = Annotated[str, Field(pattern=f"^data:image/(jpeg|png){_BASE64}", max_length=MAX_URL)]
SoundUrl = Annotated[str, Field(pattern=f"^data:audio/mpeg{_BASE64}", max_length=MAX_URL)]
Colour = Annotated[str, Field(pattern="^#[0-9a-f]{6}$")]
Share = Annotated[float, Field(ge=0, le=1)]


class Picture(Record):
    url: ImageUrl
    width: int = Field(gt=0)
    height: int = Field(gt=0)
    is_rescaled: bool = Field(description="It came as a tensor, so its colours are a guess")


class Sound(Record):
    url: SoundUrl
    seconds: float = Field(description="Of the whole sound")
    kept_seconds: float


class Input(Record):
    """As much of a sample as can be shown."""

    picture: Picture | None = None
    sound: Sound | None = None
    texts: list[str] = Field([], description="A text, a pair, a query or a prompt")
    truth: str | None = Field(None, description="Its label, or its true transcript")


class Texts(Record):
    kind: Literal["transcripts", "continuations"]
    original: str
    optimized: str


class Sounds(Record):
    kind: Literal["sounds"] = "sounds"
    original: Sound
    optimized: Sound


class Box(Record):
    corners: tuple[Share, Share, Share, Share] = Field(description="Left, top, right and bottom")
    label: str
    score: float
    is_matched: bool = Field(description="The other model found it too")


class Boxes(Record):
    kind: Literal["boxes"] = "boxes"
    original: list[Box]
    optimized: list[Box]


class MaskClass(Record):
    label: str
    colour: Colour


class Masks(Record):
    """The images are transparent where there is nothing to show."""

    kind: Literal["masks"] = "masks"
    original: ImageUrl
    optimized: ImageUrl
    differences: ImageUrl
    width: int = Field(gt=0)
    height: int = Field(gt=0)
    differing: Share = Field(description="Of the pixels")
    classes: list[MaskClass] = Field(description="The largest, less the background")


class Passage(Record):
    number: int = Field(description="Its place among the query's passages as they were sent")
    text: str | None
    rank: int = Field(description="From 1")
    score: float | None


class Rankings(Record):
    """The same passages in each model's order. Of many, the first and those that moved most."""

    kind: Literal["rankings"] = "rankings"
    original: list[Passage]
    optimized: list[Passage]
    passages: int


class Guess(Record):
    label: str
    probability: Share


class Classes(Record):
    kind: Literal["classes"] = "classes"
    original: list[Guess]
    optimized: list[Guess]


class Values(Record):
    """Of a flattened output, around its largest difference. One that is not finite is null."""

    kind: Literal["values"] = "values"
    output: str
    start: int
    size: int = Field(description="Of the whole output")
    original: list[float | None]
    optimized: list[float | None]


Outputs = Texts | Sounds | Boxes | Masks | Rankings | Classes | Values


class Example(Record):
    role: Literal["worst", "typical"] = Field(description="The typical one is the median")
    name: str
    model: str = Field(description="model.onnx or model.native.onnx, also for a set of parts or B")
    metric: str = Field(description="The one that it was chosen by")
    value: float = Field(description="Of that metric, on this sample alone")
    row: tuple[int, int] | None = Field(
        None,
        description="Where the output has several rows: the one shown, from 1, and their count",
    )
    input: Input = Input()
    outputs: Annotated[Outputs, Field(discriminator="kind")] | None = None
