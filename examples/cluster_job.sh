#!/bin/sh
# A batch job that fits on a running Dask cluster, and goes on where it stopped if it is run again.
#
#     sbatch cluster_job.sh SCHEDULER_FILE INPUT OUTPUT [FLAG...]
#
#SBATCH --time=04:00:00
#SBATCH --mem=8G
#SBATCH --requeue
set -eu
scheduler_file=$1 input=$2 output=$3
shift 3

# With exec, the queue's SIGTERM reaches vastpca, and vastpca's exit code reaches the queue.
# Progress goes to standard error and the JSON summary to standard output.
exec vastpca fit "$input" -o "$output" --scheduler-file "$scheduler_file" --timeout 600 \
    --resume --json "$@"
