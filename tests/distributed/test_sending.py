import pickle
from io import BytesIO

from PIL import Image

from lm_eval.core.records import Request, RequestId, open_image
from lm_eval.distributed.replicas import for_sending


def test_a_documents_picture_travels_as_its_file():
    file = BytesIO()
    Image.new("RGB", (1000, 1000), "red").save(file, "PNG")
    doc = {"q": "text", "pictures": [open_image(file.getvalue())]}
    [sent] = for_sending([Request(RequestId("t", 0), "loglikelihood", "q", doc=doc)])
    assert sent.doc == {"q": "text", "pictures": [file.getvalue()]}
    assert len(pickle.dumps(sent)) < 20_000
