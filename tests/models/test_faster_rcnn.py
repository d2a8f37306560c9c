import numpy as np
import pytest

torch = pytest.importorskip("torch")

from pilotage.engines.detector import CLASS_NAMES  # noqa: E402
from pilotage.models.detector import rcnn, rcnn_loss  # noqa: E402
from pilotage.models.detector.backbones import BACKBONES  # noqa: E402
from pilotage.models.detector.crops import CROP_PX, Crop  # noqa: E402
from pilotage.models.detector.labels import EVERY_CLASS  # noqa: E402
from pilotage.models.detector.taxonomy import BUILDING, BUILDING_KINDS, class_mask  # noqa: E402
from torchvision import models, ops  # noqa: E402

TANK = CLASS_NAMES.index("storage tank")


def crop(speaks_for, boxes_px=(), trusted=True):
    size = (CROP_PX, CROP_PX)
    boxes_px = np.reshape(boxes_px, (-1, 4)).astype(np.float32)
    classes = np.full(len(boxes_px), TANK)
    return Crop(np.zeros(size, np.float32), np.full(size, trusted), boxes_px, classes, speaks_for)


def test_roi_align_equals_torchvisions():
    torch.manual_seed(0)
    level = torch.randn(2, 3, 12, 16)
    centres, sizes = 4 + 4 * torch.rand(2, 9, 2), 0.5 + 7 * torch.rand(2, 9, 2)
    corners = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=2)
    expected = ops.roi_align(level, list(corners), 5, sampling_ratio=2, aligned=True)
    pooled = rcnn.roi_align(level, centres, sizes, 5).flatten(0, 1).permute(0, 3, 1, 2)
    assert torch.allclose(pooled, expected, atol=1e-5)


def test_both_losses_ignore_unlabelled_classes_and_doubtful_ground():
    batch = [crop(class_mask(BUILDING)), crop(EVERY_CLASS, trusted=False)]
    boxes_px = torch.tensor([[40.0, 90], [40, 90], [24, 24], [24, 24]]).expand(2, -1, -1)
    logits = torch.zeros(2, len(CLASS_NAMES), 2, requires_grad=True)
    for loss, taught in (
        (
            rcnn_loss.proposal_loss(boxes_px[0], boxes_px, logits, batch),
            [*BUILDING_KINDS, BUILDING],
        ),
        (rcnn_loss.region_loss(boxes_px.transpose(1, 2), boxes_px, logits, batch), [BUILDING]),
    ):
        (slopes,) = torch.autograd.grad(loss, logits)
        assert slopes.abs().sum(dim=2).nonzero().tolist() == [[0, index] for index in taught]


@pytest.mark.parametrize("size_px", [5, 30, 140])
def test_a_label_of_any_size_pulls_proposals_toward_itself(size_px):
    torch.manual_seed(0)
    with torch.no_grad():
        _, anchors_px, *_ = rcnn.Proposer(BACKBONES["compact"])(torch.randn(1, 1, CROP_PX, CROP_PX))
    boxes_px = anchors_px.expand(2, -1, -1).clone().requires_grad_()
    logits = torch.full((2, len(CLASS_NAMES), anchors_px.shape[1]), -9.0, requires_grad=True)
    true_px = torch.tensor([80.0, 80, size_px, size_px])
    batch = [crop(EVERY_CLASS), crop(EVERY_CLASS, true_px.numpy())]
    rcnn_loss.proposal_loss(anchors_px, boxes_px, logits, batch).backward()
    raised = (logits.grad < 0).nonzero()
    assert raised[:, :2].unique(dim=0).tolist() == [[1, TANK]]
    pulled = raised[:, 2]
    assert ((boxes_px.grad[1] * (true_px[:, None] - anchors_px))[:, pulled].sum(0) < 0).all()


def test_the_papers_size_is_a_resnet50_with_1024_features_a_region():
    with torch.device("meta"):
        network, stock = rcnn.FasterRcnn("resnet50"), models.resnet50()
        levels, *_ = network.proposer(torch.zeros(1, 1, 64, 64))
        *_, features = network.box_head(levels, torch.ones(1, 3, 4))
    ours, theirs = (
        [tuple(p.shape) for p in each.parameters() if p.dim() == 4]
        for each in (network.proposer.stages, stock)
    )
    assert ours == [(64, 1, 7, 7), *theirs[1:]]
    assert [level.shape[1:] for level in levels] == [(256, n, n) for n in (16, 8, 4, 2)]
    assert features.shape == (1, 1024, 3)
