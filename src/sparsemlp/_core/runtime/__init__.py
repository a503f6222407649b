"""BLAS, threads, working memory and interrupts."""
