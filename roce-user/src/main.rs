use roce_linux::memory::Allocator;
use roce_linux::memory::c::{calloc, free, malloc, realloc};

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

fn main() -> std::process::ExitCode {
    // The shell parser is written in C, and would otherwise abort when memory runs out.
    // SAFETY: these are libc's functions, they never return null, and nothing else has run yet.
    unsafe {
        tree_sitter::set_allocator(Some(tree_sitter::Allocator { malloc, calloc, realloc, free }));
    };
    rocemark::cli::main()
}
