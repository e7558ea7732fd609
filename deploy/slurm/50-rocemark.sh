#!/bin/sh
# A hook of enroot's, for `srun --container-image`. Pyxis enters the container before Slurm runs the
# TaskProlog (pyxis 1075199, `slurm_spank_task_init`), and a TaskProlog that is missing ends the task.
# So this mounts ours there, and does its work while the node's files and cgroups are still in view.
#
# A hook that fails stops the container. So this never does.
hook=/usr/lib/rocemark/slurm-hook
if [ -z "${SLURM_JOB_ID-}" ] || [ ! -x "$hook" ]; then exit 0; fi
echo "$hook $hook none x-create=file,bind,ro,nosuid,nodev,nofail,silent" >> "$ENROOT_MOUNTS"

# Without our Prolog, nobody has asked for more.
[ -e "/run/rocemark/jobs/job_$SLURM_JOB_ID" ] || exit 0
# The image's variables go before the job's.
of_image=$(grep -E '^[A-Z0-9_]+_(TC|TRAFFIC_CLASS)=[0-9]+$' "$ENROOT_ENVIRON")
echo "$of_image" SLURM_SCRIPT_CONTEXT=prolog_task "$hook" | xargs env |
    sed -n 's/^export //p' >> "$ENROOT_ENVIRON"
exit 0
