//! Generates the Rust code for the gRPC API. The `.proto` files are compiled with protox, so that a
//! build needs no `protoc`.

use std::path::PathBuf;

use prost::Message;

/// The files that define the services. They import all the other `.proto` files.
const SERVICE_FILES: [&str; 4] = [
    "ssdrig/v1/agent_service.proto",
    "ssdrig/v1/campaign_service.proto",
    "ssdrig/v1/lab_service.proto",
    "ssdrig/v1/run_service.proto",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=ssdrig");
    let descriptors = protox::compile(SERVICE_FILES, ["."])?;

    // The coordinator serves these descriptors for gRPC reflection.
    let out_dir = PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out_dir.join("descriptors.bin"), descriptors.encode_to_vec())?;

    // The large, rare variants are boxed to keep their enums small.
    tonic_prost_build::configure()
        .btree_map(".")
        .boxed(".ssdrig.v1.Entry.event.step_ended")
        .boxed(".ssdrig.v1.Entry.event.examined")
        .boxed(".ssdrig.v1.Entry.event.ledger_updated")
        .boxed(".ssdrig.v1.RunHeader.verified_run")
        .boxed(".ssdrig.v1.OpenSessionResponse.message.assign")
        .compile_fds(descriptors)?;
    Ok(())
}
