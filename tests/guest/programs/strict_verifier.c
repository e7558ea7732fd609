// A kernel module that takes from the verifier what Linux 6.3 gave root in 6715df8d5d24: leave to
// read stack that was never written. It then refuses such a program, as Linux 5.15 does.
#include <linux/bpf_verifier.h>
#include <linux/kprobes.h>
#include <linux/module.h>

static int make_strict(struct kprobe *probe, struct pt_regs *registers) {
    struct bpf_verifier_env *env = (void *)regs_get_kernel_argument(registers, 0);

    env->allow_uninit_stack = false;
    return 0;
}

// kernel/bpf/verifier.c calls it for a program, and for each of its global functions.
static struct kprobe probe = {.symbol_name = "do_check_common", .pre_handler = make_strict};

module_driver(probe, register_kprobe, unregister_kprobe);
MODULE_LICENSE("Dual MIT/GPL");
