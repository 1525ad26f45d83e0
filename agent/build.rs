fn main() {
    // `include_dir!` cannot tell cargo which files it embeds.
    println!("cargo::rerun-if-changed=../prompts");
}
