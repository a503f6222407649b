"""One module per method for minimizing loss(x) + Σ λ_i |x_i|, and the base classes that they share.

In the formulas, g and H are the gradient and the Hessian of the loss, and s is the minimum-norm
subgradient of the sum.
"""
