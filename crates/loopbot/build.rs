fn main() {
    // `init` and the demo carry a copy.
    println!("cargo::rerun-if-changed=../../manifests");
}
