import base64
import io

from PIL import Image


def picture(color="red", size=(300, 500)):
    return Image.new("RGB", size, color)


def encoded(color="red", kind="PNG", **keys):
    picture(color, **keys).save(saved := io.BytesIO(), kind)
    return saved.getvalue()


def as_base64(color="red", **keys):
    return base64.b64encode(encoded(color, **keys)).decode()


def openai_part(color="red", **keys):
    return {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{as_base64(color, **keys)}"}}


def anthropic_part(color="red"):
    return {
        "type": "image",
        "source": {"type": "base64", "media_type": "image/png", "data": as_base64(color)},
    }


def text(words):
    return {"type": "text", "text": words}


def user(*parts):
    return [{"role": "user", "content": list(parts)}]


def color_of(part):
    """The pixel in its corner."""
    data = base64.b64decode(part["image_url"]["url"].partition(",")[2])
    return Image.open(io.BytesIO(data)).convert("RGB").getpixel((0, 0))
