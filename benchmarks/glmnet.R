# The peer of benchmarks/lfire.py: one cross-validated fit for each particle, as in the thesis.
suppressMessages(library(glmnet))
set.seed(0)
powers <- function(y) outer(y, seq_len(as.integer(commandArgs(TRUE)[1])), "^")
own <- as.matrix(read.table("own"))
fresh <- as.matrix(read.table("fresh"))
pooled <- scan("pooled", quiet = TRUE)
labels <- rep(0:1, each = length(pooled))
ratios <- fresh
seconds <- numeric(nrow(own))
for (i in seq_len(nrow(own))) {
  x <- powers(c(pooled, own[i, ]))
  seconds[i] <- system.time(
    fit <- suppressWarnings(cv.glmnet(x, labels, family = "binomial", nfolds = 10))
  )[["elapsed"]]
  ratios[i, ] <- predict(fit, powers(fresh[i, ]), s = "lambda.min")
}
write.table(ratios, "ratios", row.names = FALSE, col.names = FALSE)
cat(mean(seconds), file = "seconds")
