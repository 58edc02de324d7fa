"""Rounding weights so that the errors cancel, as GPTQ does (Frantar et al., ICLR 2023).

A layer's weights W become whole steps R, and its outputs are off by tr (W - R) H (W - R)^T, where H holds the
second moments of its inputs. With H = U D U^T and U unit upper triangular, round one column after another:

    R_k = round(W_k + sum over j < k of (W_j - R_j) U_jk)

This form (Chee et al., NeurIPS 2023) needs no inverse.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky

DAMPING = 0.03  # of the mean second moment
BLOCK = 128


class Feedback(NamedTuple):
    """How each column's error is passed to later ones, for each group of a layer."""

    order: np.ndarray  # [groups, columns], the most active input first
    upper: np.ndarray  # [groups, columns, columns]

    @classmethod
    def of(cls, moments: np.ndarray) -> "Feedback":
        power = np.diagonal(moments, axis1=1, axis2=2)
        order = np.argsort(-power, axis=1, kind="stable")
        upper = np.empty_like(moments)
        for group, backwards in enumerate(order[:, ::-1]):
            damped = moments[group].take(backwards, 0).take(backwards, 1)
            damped[np.diag_indices_from(damped)] += DAMPING * power[group].mean() + 1e-20
            factor = cholesky(damped.T, overwrite_a=True, check_finite=False).T
            upper[group] = (factor / factor.diagonal())[::-1, ::-1]
        return cls(order, upper)


def rounded(steps: np.ndarray, feedback: Feedback, largest: int) -> np.ndarray:
    """`steps` is [filters, columns]: each weight divided by its filter's scale."""
    groups, columns = feedback.order.shape
    order = feedback.order[:, :, None]
    wanted = np.take_along_axis(steps.reshape(groups, -1, columns).transpose(0, 2, 1), order, 1)
    whole = np.empty_like(wanted)
    errors = np.zeros_like(wanted)
    passed = feedback.upper.transpose(0, 2, 1)
    for first in range(0, columns, BLOCK):
        block = slice(first, first + BLOCK)
        aims = wanted[:, block] + passed[:, block, :first] @ errors[:, :first]
        for at in range(*block.indices(columns)):
            aim = aims[:, at - first] + (passed[:, at : at + 1, first:at] @ errors[:, first:at])[:, 0]
            whole[:, at] = aim.round().clip(-largest, largest)
            errors[:, at] = wanted[:, at] - whole[:, at]
    np.put_along_axis(wanted, order, whole, 1)
    return wanted.transpose(0, 2, 1).reshape(steps.shape).astype(np.int8)
