//! Tests of [`BlockDevice`] against fake sysfs trees.

use super::*;

/// Makes a fake sysfs folder at `path` under `root`, with a file for each of the `attributes`.
pub fn fake_block_device(root: &Path, path: &str, attributes: &[(&str, &str)]) -> BlockDevice {
    let folder = root.join(path);
    fs::create_dir_all(folder.join("device")).unwrap();
    fs::create_dir_all(folder.join("queue")).unwrap();
    for (name, value) in attributes {
        fs::write(folder.join(name), value).unwrap();
    }
    BlockDevice { folder }
}

#[test]
fn a_drive_with_520_byte_sectors_is_a_drive_and_an_empty_card_reader_is_not() {
    let root = tempfile::tempdir().unwrap();
    let sas = fake_block_device(root.path(), "sda", &[("size", "0"), ("removable", "0")]);
    assert!(sas.is_drive());
    assert!(sas.write_obstacle().unwrap().contains("520"));
    assert!(
        !fake_block_device(root.path(), "sdb", &[("size", "0"), ("removable", "1")]).is_drive()
    );
}

#[test]
fn only_a_host_managed_zoned_drive_refuses_random_writes() {
    let root = tempfile::tempdir().unwrap();
    let obstacle =
        |zoned| fake_block_device(root.path(), zoned, &[("queue/zoned", zoned)]).write_obstacle();
    assert!(obstacle("host-managed").unwrap().contains("zoned"));
    assert_eq!(obstacle("host-aware"), None);
    assert_eq!(obstacle("none"), None);
}

#[test]
fn the_setup_has_the_active_scheduler_and_the_pcie_link_nearest_the_drive() {
    let root = tempfile::tempdir().unwrap();
    let make_pcie_device = |path, speed, width| {
        let max = [("max_link_speed", "16.0 GT/s PCIe"), ("max_link_width", "4")];
        let current = [("current_link_speed", speed), ("current_link_width", width)];
        fake_block_device(root.path(), path, &[max, current].concat())
    };
    make_pcie_device("port", "16.0 GT/s PCIe", "4");
    make_pcie_device("port/drive", "2.5 GT/s PCIe", "2");
    let queue = [
        ("queue/scheduler", "none [mq-deadline] kyber\n"),
        ("queue/nomerges", "2"),
        ("queue/max_sectors_kb", "128"),
    ];
    let pcie = PcieLink {
        current: PcieMode { mt_per_s: 2500, lanes: 2 },
        max: PcieMode { mt_per_s: 16_000, lanes: 4 },
    };
    assert_eq!(
        fake_block_device(root.path(), "port/drive/nvme/nvme0/nvme0n1", &queue).setup(),
        HostSetup {
            scheduler: Some("mq-deadline".into()),
            nomerges: Some(2),
            max_sectors_kb: Some(128),
            pcie: Some(pcie),
        }
    );
}

#[test]
fn drives_share_the_root_port_above_their_adapter_or_switch() {
    let root = tempfile::tempdir().unwrap();
    for (path, attribute, bus, link) in [
        (
            "pci0000:00/0000:00:01.0/0000:01:00.0/0000:02:08.0/0000:05:00.0/nvme/nvme3/nvme3n1",
            ("nsid", "1"),
            Bus::Nvme,
            "0000:00:01.0",
        ),
        (
            "pci0000:00/0000:00:0e.0/pci10000:e0/10000:e0:06.0/10000:e1:00.0/nvme/nvme0/nvme0n1",
            ("nsid", "1"),
            Bus::Nvme,
            "10000:e0:06.0",
        ),
        (
            "pci0000:00/0000:00:17.0/ata3/host2/target2:0:0/2:0:0:0/block/sda",
            ("device/vendor", "ATA     "),
            Bus::Sata,
            "0000:00:17.0",
        ),
        (
            "pci0000:00/0000:00:03.0/0000:04:00.0/host6/port-6:0/end_device-6:0/block/sdb",
            ("device/sas_address", "0x5"),
            Bus::Sas,
            "0000:00:03.0",
        ),
        (
            "pci0000:00/0000:00:14.0/usb2/2-1/2-1:1.0/host7/block/sdc",
            ("device/vendor", "ATA"),
            Bus::Usb,
            "0000:00:14.0",
        ),
    ] {
        let device = fake_block_device(root.path(), path, &[attribute]);
        assert_eq!(device.bus(), Some(bus), "{path}");
        assert_eq!(device.pci_root().as_deref(), Some(link), "{path}");
    }
}

#[test]
fn the_local_cpus_are_those_of_the_nearest_pci_device_even_for_a_multipath_namespace() {
    let root = tempfile::tempdir().unwrap();
    let local_cpus = |device: &BlockDevice| device.local_cpus().map(|cpus| cpus.to_string());
    fake_block_device(root.path(), "port", &[("local_cpulist", "0-3\n")]);
    fake_block_device(root.path(), "port/drive", &[("local_cpulist", "8-15,24-31\n")]);

    let namespace = fake_block_device(root.path(), "port/drive/nvme/nvme0/nvme0n1", &[]);
    assert_eq!(local_cpus(&namespace).as_deref(), Some("8-15,24-31"));

    let multipath = fake_block_device(root.path(), "virtual/nvme-subsys0/nvme0n1", &[]);
    assert_eq!(local_cpus(&multipath), None);
    let controller = fake_block_device(root.path(), "port/drive/nvme/nvme0", &[("cntlid", "1")]);
    std::os::unix::fs::symlink(controller.folder, multipath.folder.join("device/nvme0")).unwrap();
    assert_eq!(local_cpus(&multipath).as_deref(), Some("8-15,24-31"));
}
