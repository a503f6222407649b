# Answers each line "directory model n_rows thresh" on stdin with the CPU time that glmnet took.
suppressMessages(library(glmnet))
glmnet.control(fdev = 0, devmax = 1, mxit = 1000, mxitnr = 1000)
tweedie <- quasi(link = "log", variance = list(
  name = "mu^1.5", varfun = function(mu) mu^1.5, validmu = function(mu) all(mu > 0),
  dev.resids = function(y, mu, wt) 4 * wt * (sqrt(y) - sqrt(mu))^2 / sqrt(mu),
  initialize = expression({ n <- rep.int(1, nobs); mustart <- y + 0.1 })
))
families <- list(gamma = Gamma("log"), tweedie = tweedie, cox = "cox", targets = "mgaussian")
input <- file("stdin", "r")

while (length(line <- readLines(input, 1))) {
  words <- strsplit(line, "\t")[[1]]
  path <- function(name) file.path(words[1], name)
  columns <- function(name, n) matrix(readBin(path(name), "double", file.size(path(name)) / 8), n)
  X <- columns("X", as.integer(words[3]))
  y <- drop(columns("y", nrow(X)))
  if (words[2] == "cox") y <- cbind(time = y[, 2], status = y[, 1])
  lambda <- drop(columns("alphas", 1))
  thresh <- as.double(words[4])
  glmnet.control(epsnr = min(thresh * 10, 1e-6))
  # The clock counts milliseconds, so quick fits are repeated.
  start <- proc.time()
  n_fits <- 0
  while ((seconds <- sum((proc.time() - start)[1:2])) < 0.03 || n_fits == 0) {
    fit <- suppressWarnings(glmnet(
      X, y, family = families[[words[2]]], lambda = lambda, standardize = FALSE, thresh = thresh,
      maxit = 1e7
    ))
    n_fits <- n_fits + 1
  }
  betas <- if (is.list(fit$beta)) fit$beta else list(fit$beta)
  writeBin(as.double(do.call(rbind, lapply(betas, as.matrix))), path("coefs"))
  writeBin(as.double(if (is.null(fit$a0)) 0 * fit$lambda else fit$a0), path("intercepts"))
  cat(seconds / n_fits, "\n")
  flush(stdout())
}
