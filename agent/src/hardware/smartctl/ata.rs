//! Reads an ATA drive's health from the SMART attributes and Device Statistics in smartctl's
//! report.
//!
//! Vendors give one attribute id different meanings and units. smartctl's drive database knows
//! them, and puts the unit in the attribute's name. So attributes are looked up by name here, and
//! one with an unknown name gives no figure.

use serde_json::Value;
use ssdrig_model::health::Health;
use ssdrig_model::units::{GIB, MIB};

use self::CountUnit::{Bytes, GibOrSector, Sector, SectorOrUnknown};
use super::wear_percent_to_ppm;

/// The unit in which an attribute counts data, as far as its name tells.
#[derive(Clone, Copy)]
enum CountUnit {
    /// Each count is this many bytes.
    Bytes(u64),
    /// Each count is one logical sector.
    Sector,
    /// The name says LBAs, but smartctl also gives such a name to a count whose unit it does not
    /// know.
    SectorOrUnknown,
    /// The name says GB, but some firmware counts sectors under that name.
    GibOrSector,
}

/// A count this large must be of sectors, because it is implausible in any unit of 1 MiB or more.
const MIN_CERTAIN_SECTOR_COUNT: u64 = 100_000_000;

/// No drive has transferred this much, so a total this large means that the unit is wrong.
const IMPLAUSIBLE_BYTES: u64 = 1 << 58;

/// The attributes that count what the host has written, in order of preference. A name in GB is
/// read as GiB, which is what most vendors mean.
const HOST_WRITES: &[(&str, CountUnit)] = &[
    ("Host_Writes_MiB", Bytes(MIB)),
    ("Host_Writes_32MiB", Bytes(32 * MIB)),
    ("Host_Writes_GiB", Bytes(GIB)),
    ("Lifetime_Writes_GiB", Bytes(GIB)),
    ("Lifetime_Wts_Frm_Hst_GB", Bytes(GIB)),
    ("Total_Writes_GiB", Bytes(GIB)),
    ("Total_Writes_GB", GibOrSector),
    ("Total_Host_Sector_Write", Sector),
    ("Write_Sectors_Tot_Ct", Sector),
    ("Device_Sectors_Written", Sector),
    ("Total_LBAs_Written", SectorOrUnknown),
];

/// The attributes that count what the host has read, in order of preference.
const HOST_READS: &[(&str, CountUnit)] = &[
    ("Host_Reads_MiB", Bytes(MIB)),
    ("Host_Reads_32MiB", Bytes(32 * MIB)),
    ("Host_Reads_GiB", Bytes(GIB)),
    ("Host_Reades_GiB", Bytes(GIB)),
    ("Lifetime_Reads_GiB", Bytes(GIB)),
    ("Lifetime_Rds_Frm_Hst_GB", Bytes(GIB)),
    ("Total_Reads_GiB", Bytes(GIB)),
    ("Total_Reads_GB", GibOrSector),
    ("Read_Sectors_Tot_Ct", Sector),
    ("Total_LBAs_Read", SectorOrUnknown),
];

/// The attributes that count what the drive has written to its flash, in order of preference.
const FLASH_WRITES: &[(&str, CountUnit)] = &[
    ("NAND_Writes_32MiB", Bytes(32 * MIB)),
    ("Flash_Writes_32MiB", Bytes(32 * MIB)),
    ("NAND_Writes_1GiB", Bytes(GIB)),
    ("NAND_Writes_GiB", Bytes(GIB)),
    ("Flash_Writes_GiB", Bytes(GIB)),
    ("Total_NAND_Writes_GiB", Bytes(GIB)),
    ("Total_NAND_Prog_Ct_GiB", Bytes(GIB)),
    ("Lifetime_NAND_Prg_GiB", Bytes(GIB)),
    (COMPRESSED_FLASH_WRITES, Bytes(GIB)),
    ("Flash_Writes_LBAs", Sector),
    ("Flash_Writes_Sectors", Sector),
    ("Nand_Sectors_Written", Sector),
    ("NAND_Writes", Sector),
];

/// The attribute in which a drive that compresses data counts its writes to flash.
const COMPRESSED_FLASH_WRITES: &str = "Lifetime_Wts_To_Flsh_GB";

/// The attributes that count uncorrectable errors.
const MEDIA_ERRORS: &[&str] = &[
    "Reported_Uncorrect",
    "Uncorrectable_Error_Cnt",
    "Uncorrectable_ECC_Ct",
    "Uncorrectable_ECC_Cnt",
    "Uncorrectable_Err_Ct",
    "Uncorrectable_Sectors",
    "Uncorrectable_Sector_Ct",
    "Uncor_Read_Error_Ct",
    "Total_Unc_Read_Failures",
    "Lifetime_UECC_Ct",
    "Offline_Uncorrectable",
];

/// The attributes that count reallocated sectors or retired blocks.
const REALLOCATED_SECTORS: &[&str] = &[
    "Reallocated_Sector_Ct",
    "Reallocate_NAND_Blk_Cnt",
    "Reallocated_Block_Count",
    "Retired_Block_Count",
];

/// The attributes that count sectors that are waiting to be reallocated.
const PENDING_SECTORS: &[&str] = &["Current_Pending_Sector", "Pending_Sector_Count"];

/// The attributes that count losses of power without a shutdown, in order of preference.
const UNSAFE_SHUTDOWNS: &[&str] = &[
    "Unsafe_Shutdown_Count",
    "Unexpect_Power_Loss_Ct",
    "Unexpect_Power_Loss",
    "Unexpect_PwrLoss_Ct",
    "Unexpected_Power_Loss",
    "Unexpected_Pwr_Loss_Ct",
    "Unexpected_Pwr_Loss_Cnt",
    "Unclean_Shutdown_Ct",
    "POR_Recovery_Count",
];

/// The attributes whose raw value is the percentage of life used.
const LIFE_USED: &[&str] =
    &["Percent_Lifetime_Used", "Perc_Rated_Life_Used", "Drive_Life_Used%", "Percent_Life_Used"];

/// The attributes that have the percentage of life left. It is in the raw value or the normalised
/// value, depending on the firmware.
const LIFE_LEFT: &[&str] = &[
    "SSD_Life_Left",
    "SSD_Life_Left_Perc",
    "Percent_Life_Remaining",
    "Remaining_Lifetime_Perc",
    "Lifetime_Remaining%",
    "Drive_Life_Remaining%",
    "Perc_Rated_Life_Remain",
    "Lifetime_Left",
    "PCT_Life_Remaining",
    "Remaining_Life",
];

/// The attributes whose normalised value counts down from 100 and stops at 1, each with its id.
/// Under other ids, these names mean other things.
const LIFE_COUNTDOWNS: &[(&str, u64)] = &[
    ("Percent_Lifetime_Remain", 202),
    ("Media_Wearout_Indicator", 233),
    ("Wear_Leveling_Count", 177),
];

/// Returns the figures in an ATA drive's attributes and Device Statistics.
pub(super) fn figures(json: &Value) -> Health {
    let report = AtaReport { json };
    let host_bytes_written = report.host_bytes(HOST_WRITES, "Logical Sectors Written");

    // Some drives keep a dummy value in either the attribute or the statistic, so the higher is
    // used.
    let wear_statistic = report.statistic("Percentage Used Endurance Indicator");
    let wear_percent = report.wear_percent_from_attributes().max(wear_statistic);

    Health {
        host_bytes_written,
        host_bytes_read: report.host_bytes(HOST_READS, "Logical Sectors Read"),
        media_errors: report.highest_count(MEDIA_ERRORS, "Number of Reported Uncorrectable Errors"),
        reallocated_sectors: report
            .highest_count(REALLOCATED_SECTORS, "Number of Reallocated Logical Sectors"),
        pending_sectors: report
            .highest_count(PENDING_SECTORS, "Number of Realloc. Candidate Logical Sectors"),
        wear_ppm: wear_percent.and_then(wear_percent_to_ppm),
        unsafe_shutdowns: report.first_raw_value(UNSAFE_SHUTDOWNS),
        flash_and_host_writes: report.flash_and_host_writes(host_bytes_written),
        ..Health::default()
    }
}

/// smartctl's JSON report on an ATA drive.
#[derive(Clone, Copy)]
struct AtaReport<'a> {
    json: &'a Value,
}

impl<'a> AtaReport<'a> {
    /// Returns the row of the SMART attribute with this `name`.
    fn attribute(self, name: &str) -> Option<&'a Value> {
        let rows = self.json["ata_smart_attributes"]["table"].as_array()?;
        rows.iter().find(|row| row["name"] == name)
    }

    /// Returns the raw value of the SMART attribute with this `name`.
    fn raw_value(self, name: &str) -> Option<u64> {
        let raw = &self.attribute(name)?["raw"];
        // A raw value may pack several numbers. smartctl's text for it begins with the one that the
        // attribute's name refers to.
        if let Some(text) = raw["string"].as_str()
            && let Some(first_word) = text.split([' ', '/']).next()
            && let Ok(number) = first_word.parse()
        {
            return Some(number);
        }
        raw["value"].as_u64()
    }

    /// Returns the raw value of the first of these attributes that the drive has.
    fn first_raw_value(self, names: &[&str]) -> Option<u64> {
        names.iter().find_map(|name| self.raw_value(name))
    }

    /// Returns one of the Device Statistics. The ATA standard defines those, but not every drive
    /// keeps them.
    fn statistic(self, name: &str) -> Option<u64> {
        let pages = self.json["ata_device_statistics"]["pages"].as_array()?;
        let mut rows = pages.iter().filter_map(|page| page["table"].as_array()).flatten();
        let row = rows.find(|row| row["name"] == name && row["flags"]["valid"] != false)?;
        row["value"].as_u64()
    }

    fn model_family(self) -> &'a str {
        self.json["model_family"].as_str().unwrap_or_default()
    }

    /// Returns the highest of several attributes and a statistic that all count one thing, because
    /// a drive may update only some of them.
    fn highest_count(self, attributes: &[&str], statistic: &str) -> Option<u64> {
        let highest_attribute = attributes.iter().filter_map(|name| self.raw_value(name)).max();
        highest_attribute.max(self.statistic(statistic))
    }

    /// Converts a `count` to bytes. Returns `None` if its unit is in doubt.
    fn count_to_bytes(self, count: u64, unit: CountUnit) -> Option<u64> {
        let sector_bytes = self.json["logical_block_size"].as_u64().unwrap_or(512);
        let must_be_sectors = count >= MIN_CERTAIN_SECTOR_COUNT;
        let unit_bytes = match unit {
            Bytes(bytes) => bytes,
            Sector => sector_bytes,
            GibOrSector if must_be_sectors => sector_bytes,
            GibOrSector => GIB,
            SectorOrUnknown if must_be_sectors || self.lba_counts_are_sectors() => sector_bytes,
            SectorOrUnknown => return None,
        };
        count.checked_mul(unit_bytes).filter(|bytes| *bytes < IMPLAUSIBLE_BYTES)
    }

    /// Returns whether the counts that smartctl calls LBAs are known to be in sectors on this
    /// drive.
    fn lba_counts_are_sectors(self) -> bool {
        let is_hard_disk = self.json["rotation_rate"].as_u64().is_some_and(|rpm| rpm > 0);
        let family = self.model_family();
        if is_hard_disk || family.contains("Samsung") || family.contains("Micron") {
            return true;
        }
        // A drive counts reads and writes in the same unit, so if either count is large enough to
        // be in sectors, both are.
        ["Total_LBAs_Written", "Total_LBAs_Read"]
            .iter()
            .filter_map(|name| self.raw_value(name))
            .any(|count| count >= MIN_CERTAIN_SECTOR_COUNT)
    }

    /// Returns the bytes in the first of these `attributes` that gives a credible figure.
    fn first_bytes(self, attributes: &[(&str, CountUnit)]) -> Option<u64> {
        attributes.iter().find_map(|(name, unit)| self.count_to_bytes(self.raw_value(name)?, *unit))
    }

    /// Returns the bytes that the host has read or written, from an attribute or else a statistic.
    fn host_bytes(self, attributes: &[(&str, CountUnit)], statistic: &str) -> Option<u64> {
        let from_statistic =
            self.statistic(statistic).and_then(|count| self.count_to_bytes(count, SectorOrUnknown));
        let Some(from_attribute) = self.first_bytes(attributes) else { return from_statistic };

        // An attribute in sectors can wrap round long before the statistic does.
        let has_wrapped = from_statistic.is_some_and(|bytes| bytes > 2 * from_attribute);
        if has_wrapped { from_statistic } else { Some(from_attribute) }
    }

    /// Returns the drive's lifetime writes to flash and the host's lifetime writes, in one unit.
    /// Their ratio is the write amplification.
    fn flash_and_host_writes(self, host_bytes_written: Option<u64>) -> Option<(u64, u64)> {
        if let Some(pages) = self.flash_and_host_pages() {
            return Some(pages);
        }
        let host_bytes = host_bytes_written?;
        let flash_bytes = self.first_bytes(FLASH_WRITES).or_else(|| self.tlc_and_slc_bytes())?;

        // Unless the drive compresses, flash writes cannot be less than host writes. A flash count
        // that is lower has left out the writes to an SLC cache, so it is not used.
        let compresses = self.attribute(COMPRESSED_FLASH_WRITES).is_some();
        if flash_bytes < host_bytes && !compresses {
            return None;
        }
        Some((flash_bytes, host_bytes))
    }

    /// Returns the writes to flash of a drive that counts its TLC and its SLC separately.
    fn tlc_and_slc_bytes(self) -> Option<u64> {
        let tlc_gib = self.raw_value("NAND_GB_Written_TLC")?;
        let slc_gib = self.raw_value("NAND_GB_Written_SLC")?;
        self.count_to_bytes(tlc_gib.checked_add(slc_gib)?, Bytes(GIB))
    }

    /// Returns how many flash pages a Micron drive has programmed in all, and how many of them held
    /// the host's writes. Such a drive counts the host's pages and its FTL's pages separately.
    fn flash_and_host_pages(self) -> Option<(u64, u64)> {
        let host_pages = self.raw_value("Host_Program_Page_Count")?;
        let ftl_pages =
            self.first_raw_value(&["FTL_Program_Page_Count", "Bckgnd_Program_Page_Cnt"])?;
        Some((host_pages.checked_add(ftl_pages)?, host_pages))
    }

    /// Returns the percentage of its rated life that the drive has used.
    fn wear_percent_from_attributes(self) -> Option<u64> {
        // For a drive that is not in its database, smartctl's attribute names are only defaults,
        // and cannot be trusted.
        if self.json["in_smartctl_database"] == false {
            return None;
        }
        if let Some(percent_used) = self.first_raw_value(LIFE_USED) {
            return Some(percent_used);
        }
        let percent_left = match LIFE_LEFT.iter().find(|name| self.attribute(name).is_some()) {
            Some(name) => self.percent_left_in(name)?,
            None => self.percent_left_in_countdown()?,
        };
        100u64.checked_sub(percent_left)
    }

    /// Returns the life left from one of the [`LIFE_LEFT`] attributes, by working out whether its
    /// raw or its normalised value is the real figure. Returns `None` if either could be.
    fn percent_left_in(self, name: &str) -> Option<u64> {
        let attribute = self.attribute(name)?;
        let normalised = attribute["value"].as_u64()?;
        let raw = self.raw_value(name)?;

        // Attribute 169 and Phison's drives have the figure in the raw value. Their normalised
        // value stays at 100, or is the life used.
        let is_known_to_use_raw =
            attribute["id"] == 169 || self.model_family().starts_with("Phison");
        if is_known_to_use_raw && (normalised == 100 || normalised.checked_add(raw) == Some(100)) {
            return Some(raw);
        }

        // On other drives, a raw value of 0, 1 or over 100 is not taken for a percentage.
        if raw == normalised || !(2..=100).contains(&raw) {
            return Some(normalised);
        }
        if normalised == 100 {
            return Some(raw);
        }
        None
    }

    /// Returns the life left from the first of the [`LIFE_COUNTDOWNS`] that the drive has.
    fn percent_left_in_countdown(self) -> Option<u64> {
        for (name, id) in LIFE_COUNTDOWNS {
            if let Some(attribute) = self.attribute(name)
                && attribute["id"] == *id
            {
                // The countdown stops at 1, so 1 means that no life is left.
                let normalised = attribute["value"].as_u64()?;
                return Some(if normalised == 1 { 0 } else { normalised });
            }
        }
        None
    }
}
