"""The works that a report can cite, by how its text cites them."""

REFERENCES = {
    "Friston et al. 2003": (
        "Friston KJ, Harrison L, Penny W (2003). Dynamic causal modelling. NeuroImage 19, 1273-1302."
    ),
    "Friston et al. 2007": (
        "Friston K, Mattout J, Trujillo-Barreto N, Ashburner J, Penny W (2007). Variational free energy and the "
        "Laplace approximation. NeuroImage 34, 220-234."
    ),
    "Friston et al. 2014": (
        "Friston KJ, Kahan J, Biswal B, Razi A (2014). A DCM for resting state fMRI. NeuroImage 94, 396-407."
    ),
    "Friston et al. 2016": (
        "Friston KJ, Litvak V, Oswal A, Razi A, Stephan KE, van Wijk BCM, Ziegler G, Zeidman P (2016). Bayesian model "
        "reduction and empirical Bayes for group (DCM) studies. NeuroImage 128, 413-431."
    ),
    "Gokcen et al. 2023": (
        "Gokcen E, Jasper AI, Xu A, Kohn A, Machens CK, Yu BM (2023). Uncovering motifs of concurrent signaling across "
        "multiple neuronal populations. NeurIPS 36, 34711-34722."
    ),
    "Marreiros et al. 2008": (
        "Marreiros AC, Kiebel SJ, Friston KJ (2008). Dynamic causal modelling for fMRI: a two-state model. NeuroImage "
        "39, 269-278."
    ),
    "Mathys et al. 2011": (
        "Mathys C, Daunizeau J, Friston KJ, Stephan KE (2011). A Bayesian foundation for individual learning under "
        "uncertainty. Frontiers in Human Neuroscience 5, 39."
    ),
    "Penny et al. 2010": (
        "Penny W, Stephan K, Daunizeau J, Rosa M, Friston K, Schofield T, Leff A (2010). Comparing families of dynamic "
        "causal models. PLoS Computational Biology 6, e1000709."
    ),
    "Rigoux et al. 2014": (
        "Rigoux L, Stephan KE, Friston KJ, Daunizeau J (2014). Bayesian model selection for group studies - revisited. "
        "NeuroImage 84, 971-985."
    ),
    "Stephan et al. 2008": (
        "Stephan KE, Kasper L, Harrison LM, Daunizeau J, den Ouden HE, Breakspear M, Friston KJ (2008). Nonlinear "
        "dynamic causal models for fMRI. NeuroImage 42, 649-662."
    ),
    "Stephan et al. 2009": (
        "Stephan KE, Penny WD, Daunizeau J, Moran RJ, Friston KJ (2009). Bayesian model selection for group studies. "
        "NeuroImage 46, 1004-1017."
    ),
}
