fn main() -> std::process::ExitCode {
    loopbot::main()
}
