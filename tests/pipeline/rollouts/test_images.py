import random

import pytest
from PIL import Image

from rewardline._pipeline.common.errors import InputError
from rewardline._pipeline.config.rubric import Rubric
from rewardline._pipeline.rollouts import images
from rewardline._pipeline.rollouts.image_places import with_images
from rewardline._pipeline.rollouts.images import ImageError, image_part
from rewardline._pipeline.scoring.groups import check_group
from tests.support.images import (
    anthropic_part,
    as_base64,
    color_of,
    encoded,
    openai_part,
    picture,
    text,
    user,
)

RED, BLUE = openai_part(), openai_part("blue")
URL = RED["image_url"]["url"]
JUDGE = {"type": "judge", "endpoints": ["main"], "prompt": "{{ completion }}"}


def checked(images_key="send", **fields):
    rubrics = {"default": Rubric(components={"a": JUDGE | {"images": images_key}})}
    return check_group({"prompt": "q", "completions": ["a"]} | fields, {}, rubrics)


@pytest.mark.parametrize(
    "given",
    [
        RED,
        anthropic_part(),
        encoded(),
        URL,
        URL.replace("image/png", "image/jpeg"),
        URL[:60] + "\r\n" + URL[60:].rstrip("="),
        {"bytes": encoded(), "path": "red.png"},
        {"type": "input_image", "image_url": URL, "detail": "auto"},
        {"type": "image", "image": URL, "text": None},
        {"type": "image", "base64": as_base64()},
        {"type": "image", "data": as_base64(), "mimeType": "image/png"},
    ],
    ids=range(11),
)
def test_every_form_of_an_image_is_the_same_part(given):
    assert image_part(given) == RED


@pytest.mark.parametrize(
    "given", [picture(), picture().convert("CMYK"), encoded(kind="BMP"), encoded(kind="TIFF")], ids=range(4)
)
def test_what_providers_do_not_take_becomes_a_png(given):
    part = image_part(given)
    assert part["image_url"]["url"].startswith("data:image/png;") and color_of(part) == (255, 0, 0)


def test_a_web_address_and_its_detail_are_passed_on():
    part = {"type": "image_url", "image_url": {"url": "https://example.invalid/a.png", "detail": "low"}}
    assert image_part(part) == part


def test_a_file_is_never_opened(tmp_path):
    (path := tmp_path / "red.png").write_bytes(encoded())
    for named in [str(path), path.as_uri(), {"bytes": None, "path": str(path)}, {"image": str(path)}]:
        with pytest.raises(InputError, match=r"images: names an image as .* no file is ever opened"):
            checked(images=[named])
    with pytest.raises(InputError, match="prompt: names an image as 'file:"):
        checked(prompt=user({"type": "image_url", "image_url": {"url": path.as_uri()}}))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (b"\x89PNG" + bytes(images.LARGEST_IMAGE), "10,485,764 bytes, and the limit is 10 MiB"),
        (b"<svg/>", "is not PNG, JPEG"),
        ("data:image/png;base64,!!", "not base64"),
        ({"type": "image"}, "no image in it"),
        ({"type": "image", "source": {"type": "file", "file_id": "f"}}, "no image in it"),
    ],
    ids=range(5),
)
def test_a_bad_image_is_refused_with_its_cause(given, message):
    with pytest.raises(InputError, match=message):
        checked(images=[given])


def test_a_pil_image_too_large_for_png_goes_as_jpeg(monkeypatch):
    monkeypatch.setattr(images, "LARGEST_IMAGE", 25_000)
    noise = Image.frombytes("RGB", (100, 100), random.Random(0).randbytes(30_000))
    assert image_part(noise)["image_url"]["url"].startswith("data:image/jpeg;")


@pytest.mark.parametrize(
    ("prompt", "wanted"),
    [
        ("Is <image> like <image>?", [text("Is "), RED, text(" like "), BLUE, text("?")]),
        (user({"type": "image"}, text("or"), {"type": "image", "text": None}), [RED, text("or"), BLUE]),
        ("Alike?", [RED, BLUE, text("Alike?")]),
        (user(RED, BLUE, text("Alike?")), [RED, BLUE, text("Alike?")]),
    ],
)
def test_images_beside_a_prompt_take_their_places(prompt, wanted):
    assert with_images(prompt, [encoded(), encoded("blue")]) == user(*wanted)


def test_images_are_never_shifted_into_other_places():
    with pytest.raises(ImageError, match="1 images for the 2 places"):
        with_images("<image><image>", encoded())


def test_objects_in_messages_become_parts():
    result = {"role": "tool", "content": [{"type": "image", "image": picture("blue")}]}
    group = checked(
        prompt=user(picture(), "q"), completions=[[{"role": "assistant", "content": "a"}, result]]
    )
    assert color_of(group.prompt[0]["content"][0]) == (255, 0, 0)
    assert color_of(group.completions[0][1]["content"][0]) == (0, 0, 255)


def test_without_a_judge_that_is_sent_images_a_group_stays_as_it_was():
    unopened = user({"type": "image_url", "image_url": {"url": "red.png"}})
    group = checked("omit", prompt=unopened, image="python:3.11", images=[picture()])
    assert (group.prompt, group.metadata) == (unopened, {"image": "python:3.11"})
