fn main() {
    // The demo carries a copy.
    println!("cargo::rerun-if-changed=../../manifests/host-health");
}
