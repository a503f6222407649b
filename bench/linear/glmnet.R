# Answers each line "directory model task thresh n_warm" on stdin with the seconds that glmnet took.
# The data and the solution pass through binary files in the directory.
suppressMessages(library(glmnet))
glmnet.control(fdev = 0, devmax = 1, mxit = 1000)
families <- list(
  lasso = "gaussian", logistic = "binomial", probit = binomial("probit"), poisson = "poisson",
  softmax = "multinomial", grouped_softmax = "multinomial"
)
input <- file("stdin", "r")
loaded <- ""

while (length(line <- readLines(input, 1))) {
  words <- strsplit(line, "\t")[[1]]
  directory <- words[1]
  read <- function(name) {
    path <- file.path(directory, name)
    readBin(path, "double", file.size(path) / 8)
  }
  if (directory != loaded) {
    y <- read("y")
    X <- if (file.exists(file.path(directory, "indptr"))) {
      Matrix::sparseMatrix(
        i = read("indices"), p = read("indptr"), x = read("data"), index1 = FALSE,
        dims = read("shape")
      )
    } else {
      matrix(read("data"), length(y))
    }
    alphas <- read("alphas")
    folds <- read("folds") + 1
    loaded <- directory
  }
  n_warm <- as.integer(words[5])
  lambda <- c(alphas[1] * 2^rev(seq_len(n_warm)), alphas)
  fitter <- if (words[3] == "cv") function(...) cv.glmnet(..., foldid = folds) else glmnet
  grouping <- if (words[2] == "grouped_softmax") "grouped" else "ungrouped"
  glmnet.control(epsnr = as.double(words[4]), mxitnr = 1000)
  used <- sum(proc.time()[1:2])
  start <- Sys.time()
  fit <- suppressWarnings(fitter(
    X, y, family = families[[words[2]]], lambda = lambda, standardize = FALSE,
    thresh = as.double(words[4]), maxit = 1e7, type.multinomial = grouping
  ))
  seconds <- as.double(Sys.time() - start, units = "secs")
  # CPU time comes in whole milliseconds, and elapsed time includes any waiting.
  seconds <- min(seconds, sum(proc.time()[1:2]) - used + 0.002)
  if (words[3] == "cv") fit <- fit$glmnet.fit
  kept <- which(seq_along(fit$lambda) > n_warm)
  betas <- if (is.list(fit$beta)) fit$beta else list(fit$beta)
  coefs <- do.call(rbind, lapply(betas, function(beta) as.matrix(beta[, kept, drop = FALSE])))
  writeBin(as.double(coefs), file.path(directory, "coefs"))
  writeBin(as.double(matrix(fit$a0, length(betas))[, kept]), file.path(directory, "intercepts"))
  cat(seconds, "\n")
  flush(stdout())
}
