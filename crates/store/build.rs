fn main() {
    // The migrations are embedded, and a new file would otherwise go unnoticed.
    println!("cargo:rerun-if-changed=../../migrations");
}
