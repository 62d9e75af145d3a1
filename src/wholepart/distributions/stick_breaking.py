"""The stick-breaking prior on presence: nu_k ~ Beta(alpha, 1), and object k exists with probability nu_1 ... nu_k.

This is the Indian buffet process, with the variational family of Doshi-Velez et al. (2009).
"""

import math

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import logsigmoid, pad


def stick_breaking_kl(
    logit: Float[Tensor, "*batch K"], tau1: Float[Tensor, "*batch K"], tau2: Float[Tensor, "*batch K"], alpha: float
) -> Float[Tensor, "*batch"]:
    """The KL from posteriors Bernoulli(sigmoid(logit)) on presence and Beta(tau1, tau2) on nu, to the prior.

    It is exact but for E log(1 - nu_1 ... nu_k), whose multinomial bound makes this an upper bound.
    """
    log_stick = tau1.digamma() - (tau1 + tau2).digamma()  # E log nu
    log_rest = tau2.digamma() - (tau1 + tau2).digamma()  # E log (1 - nu)
    log_beta = tau1.lgamma() + tau2.lgamma() - (tau1 + tau2).lgamma()
    sticks = (tau1 - alpha) * log_stick + (tau2 - 1) * log_rest - log_beta - math.log(alpha)
    log_present = log_stick.cumsum(-1)
    log_absent = (log_rest + pad(log_present[..., :-1], (1, 0))).logcumsumexp(-1)
    zeta = logit.sigmoid()
    return (sticks + zeta * (logsigmoid(logit) - log_present) + (1 - zeta) * (logsigmoid(-logit) - log_absent)).sum(-1)


def unordered_presence_kl(logit: Float[Tensor, "*batch K"], alpha: float) -> Float[Tensor, "*batch"]:
    """`stick_breaking_kl` for objects in no order: the likeliest first, and the Betas by their conjugate update."""
    logit = logit.sort(-1, descending=True).values
    zeta = logit.detach().sigmoid()
    first_absent = pad(zeta[..., :-1], (1, 0), value=1) - zeta
    tau1 = alpha + zeta.flip(-1).cumsum(-1).flip(-1)
    tau2 = 1 + first_absent * torch.arange(zeta.shape[-1], 0, -1, device=zeta.device)
    return stick_breaking_kl(logit, tau1, tau2, alpha)
