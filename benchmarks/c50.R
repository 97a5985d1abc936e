# Arguments: the training file, the held-out file or "", the target, the trials, and the features.
# Prints the seconds, the peak bytes, the first tree's leaves and the held-out accuracy.
suppressMessages({library(C50); library(arrow)})
given <- commandArgs(TRUE)
target <- given[3]
features <- given[-(1:4)]

read <- function(path, like = NULL) {
  rows <- as.data.frame(read_parquet(path))[c(features, target)]
  for (name in names(rows)) {
    if (name == target || is.character(rows[[name]])) {
      rows[[name]] <- if (is.null(like)) factor(rows[[name]]) else factor(rows[[name]], levels(like[[name]]))
    }
  }
  rows
}

seconds <- system.time({
  train <- read(given[1])
  model <- C5.0(train[features], train[[target]], trials = as.integer(given[4]))
})[["elapsed"]]
stopifnot(nchar(model$tree) > 0)
peak <- 1024 * as.numeric(gsub("\\D", "", grep("VmHWM", readLines("/proc/self/status"), value = TRUE)))
accuracy <- 0
if (nzchar(given[2])) {
  test <- read(given[2], train)
  accuracy <- mean(predict(model, test[features]) == test[[target]])
}
cat(seconds, peak, model$size[1], accuracy)
