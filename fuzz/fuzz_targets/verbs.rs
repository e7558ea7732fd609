//! Any memory is read safely, and the byte that may be corrected is the class that was read.
#![no_main]

use roce_common::verbs::request::{from_ioctl, from_write};
use roce_common::verbs::uapi::VERBS_IOCTL;

libfuzzer_sys::fuzz_target!(|memory: &[u8]| {
    let requests = [from_ioctl(memory, VERBS_IOCTL, 0), from_write(memory, 0, memory.len() as u64)];
    for request in requests.into_iter().flatten() {
        if let Some((at, path)) = request.tos_at().zip(request.path()) {
            assert_eq!(memory[at as usize], path.tos);
        }
    }
});
