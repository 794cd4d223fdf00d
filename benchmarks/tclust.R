# R's side of the benchmarks. Its arguments are n, p, k, steps (0 for a default fit), and three
# files of raw doubles: the rows, the start's labels, and the result (seconds, steps, clusters,
# weights, centres, covariances).
suppressMessages(library(tclust))
arguments <- commandArgs(trailingOnly = TRUE)
sizes <- as.integer(arguments[1:4])
n <- sizes[1]; p <- sizes[2]; k <- sizes[3]; steps <- sizes[4]
x <- matrix(readBin(arguments[5], "double", n * p), n, p)

if (steps > 0) {
  # tclust() takes no start; this is the function with which it steps.
  labels <- readBin(arguments[6], "double", n)
  seconds <- system.time(fit <- tclust:::tclust_c2(x, k, labels, niter2 = steps))[["elapsed"]]
  fit$centers <- t(fit$centers)
  if (fit$code == 2) steps <- 0  # it converged, and does not say when
} else {
  # The 500 starts are shared among the cores, as parallel = TRUE would, but with no port opened.
  cores <- as.integer(Sys.getenv("OMP_NUM_THREADS", "1"))
  share <- function(seed) {
    set.seed(seed)
    tclust(x, k, nstart = 500 / cores, nkeep = ceiling(5 / cores), store_x = FALSE)[
      c("obj", "weights", "centers", "cov")
    ]
  }
  times <- system.time(fits <- parallel::mclapply(seq_len(cores), share, mc.cores = cores))
  seconds <- times[["elapsed"]]
  fit <- fits[[which.max(sapply(fits, function(each) each$obj))]]
}
result <- c(seconds, steps, length(fit$weights), fit$weights, fit$centers, fit$cov)
writeBin(as.double(result), arguments[7])
