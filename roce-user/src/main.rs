fn main() -> std::process::ExitCode {
    rocemark::cli::main()
}
