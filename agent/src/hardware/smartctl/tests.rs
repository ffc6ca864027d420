use proptest::prelude::*;
use serde_json::json;
use ssdrig_model::fixtures::seeded;
use ssdrig_model::health::Standing;
use ssdrig_model::units::{GIB, MIB};

use super::*;

/// A SATA SSD's report. Each attribute is its number, name, normalised value and raw value.
fn ata(is_known: bool, attributes: &[(u64, &str, u64, u64)]) -> Health {
    let row = |(id, name, value, raw): &(u64, &str, u64, u64)| json!({"id": id, "name": name, "value": value, "raw": {"value": raw, "string": raw.to_string()}});
    let table: Value = attributes.iter().map(row).collect();
    parse(&json!({"in_smartctl_database": is_known, "smart_status": {"passed": true}, "ata_smart_attributes": {"table": table}}).to_string()).unwrap()
}

#[test]
fn one_attribute_number_is_read_in_the_unit_of_its_name() {
    let written = |is_known, name, raw| ata(is_known, &[(241, name, 100, raw)]).host_bytes_written;
    assert_eq!(written(true, "Total_Host_Sector_Write", 1000), Some(512_000));
    assert_eq!(
        [1000, 1 << 31].map(|raw| written(true, "Total_Writes_GB", raw)),
        [Some(1000 * GIB), Some(1 << 40)]
    );
    assert_eq!(written(true, "Host_Writes_32MiB", 1000), Some(32_000 * MIB));
    assert_eq!(written(true, "Lifetime_Writes_GiB", 1000), Some(1000 * GIB));
    assert_eq!(written(true, "Host_Writes", 1000), None);
    assert_eq!(written(true, "Total_LBAs_Written", 1000), None);
    assert_eq!(written(false, "Total_LBAs_Written", 1 << 31), Some(1 << 40));
}

#[test]
fn wear_is_taken_from_whichever_value_holds_it_or_not_at_all() {
    for (attribute, wear) in [
        ((177, "Wear_Leveling_Count", 93, 140), Some(7.0)),
        ((202, "Percent_Lifetime_Remain", 88, 12), Some(12.0)),
        ((202, "Percent_Lifetime_Used", 88, 12), Some(12.0)),
        ((231, "SSD_Life_Left", 100, 91), Some(9.0)),
        ((231, "SSD_Life_Left", 91, 0), Some(9.0)),
        ((231, "SSD_Life_Left", 9, 91), None),
        ((169, "Remaining_Lifetime_Perc", 100, 0), Some(100.0)),
        ((233, "Media_Wearout_Indicator", 1, 0), Some(100.0)),
        ((230, "Media_Wearout_Indicator", 2, 1 << 40), None),
    ] {
        assert_eq!(ata(true, &[attribute]).wear_percent(), wear, "{attribute:?}");
    }
    assert_eq!(ata(false, &[(177, "Wear_Leveling_Count", 100, 0)]).wear_ppm, None);
}

#[test]
fn write_amplification_needs_both_of_its_counts() {
    let host = (241, "Host_Writes_32MiB", 100, 64);
    let flash = (249, "NAND_Writes_1GiB", 100, 5);
    assert_eq!(ata(true, &[host, flash]).write_amplification(), Some(2.5));
    assert_eq!(ata(true, &[flash]).write_amplification(), None);
    assert_eq!(ata(true, &[host, (233, "Flash_Writes_GiB", 100, 1)]).write_amplification(), None);
    let pages =
        [(247, "Host_Program_Page_Count", 100, 100), (248, "FTL_Program_Page_Count", 100, 50)];
    assert_eq!(ata(true, &pages).write_amplification(), Some(1.5));
}

#[test]
fn a_drive_that_passes_with_media_errors_is_not_good() {
    assert_eq!(
        ata(true, &[(187, "Reported_Uncorrect", 100, 0), (198, "Offline_Uncorrectable", 100, 20)])
            .media_errors,
        Some(20)
    );
    let log = json!({"media_errors": 3, "data_units_written": 2, "percentage_used": 1});
    let nvme = parse(
        &json!({"smart_status": {"passed": true}, "nvme_smart_health_information_log": log})
            .to_string(),
    )
    .unwrap();
    assert_eq!(
        (nvme.standing(), nvme.media_errors, nvme.host_bytes_written),
        (Standing::Doubtful, Some(3), Some(1_024_000))
    );
    let counts = json!({"read": {"total_uncorrected_errors": 1}, "write": {"total_uncorrected_errors": 2, "gigabytes_processed": "1.250"}});
    let sas = parse(
        &json!({"smart_status": {"passed": true}, "scsi_error_counter_log": counts}).to_string(),
    )
    .unwrap();
    assert_eq!(
        (sas.standing(), sas.media_errors, sas.host_bytes_written),
        (Standing::Doubtful, Some(3), Some(1_250_000_000))
    );
}

#[test]
fn a_drive_that_could_not_be_read_is_unknown_and_other_text_is_an_error() {
    let health = parse(r#"{"smartctl": {"messages": [{"string": "Unknown USB bridge"}]}, "temperature": {"current": 0}}"#).unwrap();
    assert_eq!(health, Health::unknown("smartctl said `Unknown USB bridge`"));
    for text in ["", "[]", "{}", "smartctl 7.3 2022-02-28"] {
        assert!(parse(text).unwrap_err().contains("not the output of"));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_count_however_large_wraps_round_to_a_small_figure(name in prop::sample::select(&["Host_Writes_32MiB", "Total_Writes_GB", "Total_LBAs_Written"][..]), raw: u64, value: u64) {
        let health = ata(true, &[(241, name, 100, raw), (231, "SSD_Life_Left", value, raw)]);
        prop_assert!(health.host_bytes_written.is_none_or(|bytes| bytes / 512 >= raw));
        prop_assert!(health.wear_ppm <= Some(1_000_000));
    }
}

#[test]
fn reallocated_or_pending_sectors_make_a_drive_doubtful() {
    let health = |reallocated, pending| {
        let attributes = [
            (5, "Reallocated_Sector_Ct", 90, reallocated),
            (197, "Current_Pending_Sector", 100, pending),
        ];
        ata(true, &attributes)
    };
    assert_eq!(
        (health(70, 9).reallocated_sectors, health(70, 9).pending_sectors),
        (Some(70), Some(9))
    );
    assert_eq!([health(1, 0).standing(), health(0, 1).standing()], [Standing::Doubtful; 2]);
    assert_eq!(health(0, 0).standing(), Standing::Good);
}

#[test]
fn grown_defects_make_a_scsi_drive_doubtful() {
    let report = json!({"device": {"protocol": "SCSI"}, "smart_status": {"passed": true}, "scsi_grown_defect_list": 41});
    let health = parse(&report.to_string()).unwrap();
    assert_eq!((health.reallocated_sectors, health.standing()), (Some(41), Standing::Doubtful));
}

#[test]
fn a_small_count_of_reads_is_in_sectors_if_the_count_of_writes_must_be() {
    let counts =
        [(241, "Total_LBAs_Written", 99, 3_000_000_000), (242, "Total_LBAs_Read", 99, 1000)];
    assert_eq!(ata(false, &counts).host_bytes_read, Some(512_000));
}

#[test]
fn a_drive_that_smartctl_fails_only_for_its_temperature_passes_with_a_warning() {
    for report in [
        json!({"smart_status": {"passed": false}, "nvme_smart_health_information_log": {"critical_warning": 2}}),
        json!({"smart_status": {"passed": false, "scsi": {"asc": 11, "ascq": 1}}}),
    ] {
        let health = parse(&report.to_string()).unwrap();
        assert_eq!((health.passed, health.temperature_warning), (Some(true), Some(true)));
    }
}
