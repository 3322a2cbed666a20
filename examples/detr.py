"""Pretrained DETR, wrapped to return what torchvision's detectors do, at any image size.

As a script, this compares the compiled model with PyTorch on three photographs. To draw:

    topi-ext compile examples.detr:pretrained --input-shapes "image:[3,?,?]" -o detr.tvm
    topi-ext run detr.tvm --inputs photo.jpg --draw found.png
"""

import skimage.data
import torch
import transformers
from torchvision.ops import box_convert

import relay_frontend as relay


class Detector(torch.nn.Module):
    """From one image of floats from 0 to 1, a box in pixels, a label and a score for each query."""

    def __init__(self, detr: transformers.DetrForObjectDetection) -> None:
        super().__init__()
        self.detr = detr
        self.class_names = [name for _, name in sorted(detr.config.id2label.items())]
        self.mean = torch.nn.Buffer(torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.std = torch.nn.Buffer(torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))

    def forward(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        found = self.detr(pixel_values=((image - self.mean) / self.std)[None])
        scores, labels = found.logits[0].softmax(1)[:, :-1].max(1)  # the last class is "nothing"
        left, top, right, bottom = box_convert(found.pred_boxes[0], "cxcywh", "xyxy").unbind(1)
        _, height, width = image.shape
        boxes = torch.stack([left * width, top * height, right * width, bottom * height], 1)
        return {"boxes": boxes, "labels": labels, "scores": scores}


def pretrained() -> Detector:
    detr = transformers.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    return Detector(detr).eval()


@torch.no_grad()
def compare(detector: Detector, least_score: float = 0.9) -> None:
    sizes = {1: torch.export.Dim("height"), 2: torch.export.Dim("width")}
    model = relay.compile(detector, (torch.rand(3, 480, 640),), dynamic_shapes=(sizes,))
    for photo in (skimage.data.chelsea, skimage.data.coffee, skimage.data.astronaut):
        image = torch.from_numpy(photo()).permute(2, 0, 1) / 255
        ours, theirs = model(image), detector(image)
        torch.testing.assert_close(ours["boxes"], theirs["boxes"], atol=0.1, rtol=0)
        torch.testing.assert_close(ours["scores"], theirs["scores"], atol=1e-3, rtol=0)
        sure = theirs["scores"] >= least_score
        assert torch.equal(ours["labels"][sure], theirs["labels"][sure])
        print(photo.__name__, [detector.class_names[label] for label in ours["labels"][sure]])


if __name__ == "__main__":
    compare(pretrained())
