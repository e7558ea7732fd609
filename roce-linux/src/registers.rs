//! Where a kprobe's `pt_regs` keeps what a function gets and returns.

use anyhow::{Result, bail};

/// Byte offsets.
pub struct Registers {
    pub arguments: [u32; 3],
    pub result: u32,
}

pub fn of_this_machine() -> Result<Registers> {
    match std::env::consts::ARCH {
        // rdi, rsi and rdx; rax.
        "x86_64" => Ok(Registers { arguments: [112, 104, 96], result: 80 }),
        // x0 to x2; x0.
        "aarch64" => Ok(Registers { arguments: [0, 8, 16], result: 0 }),
        _ => bail!("kprobes are read on x86_64 and aarch64 only"),
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use libc::user_regs_struct as Abi;

    #[test]
    fn they_lie_where_the_kernel_abi_puts_them() {
        #[cfg(target_arch = "x86_64")]
        let expected = [
            offset_of!(Abi, rdi),
            offset_of!(Abi, rsi),
            offset_of!(Abi, rdx),
            offset_of!(Abi, rax),
        ];
        #[cfg(target_arch = "aarch64")]
        let expected = [0, 8, 16, 0].map(|offset| offset_of!(Abi, regs) + offset);
        let super::Registers { arguments: [a, b, c], result } = super::of_this_machine().unwrap();
        assert_eq!([a, b, c, result], expected.map(|offset| offset as u32));
    }
}
