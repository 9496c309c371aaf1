import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from helpers import assert_close
from timm_refined.commands.fit.head import fit_head


@pytest.mark.parametrize(("photos", "width", "classes"), [(30, 100, 3), (600, 20, 7), (50, 10, 2)])
def test_it_gives_scikit_learns_probabilities(photos, width, classes):
    labels = (torch.rand(photos + 20) ** 2 * classes).long()
    features = (torch.randn(classes, width)[labels] + 2 * torch.randn(photos + 20, width)) * torch.rand(width) * 9 + 4
    features[:, 0] = 3
    # For two classes scikit-learn solves for the difference of our two rows, which halves the penalty.
    reference = make_pipeline(StandardScaler(), LogisticRegression(C=0.2 if classes == 2 else 0.1, tol=1e-8))
    expected = reference.fit(features[:photos].double(), labels[:photos]).predict_proba(features.double())
    probabilities = F.linear(features, *fit_head(features[:photos], labels[:photos], classes)).softmax(1)
    assert_close(probabilities.double(), torch.tensor(expected), 3e-3)
