//! Link options of the shared library.

fn main() {
    // After `dlclose`, a background thread could otherwise be running code that is gone.
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
