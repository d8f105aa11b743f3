//! RocksDB's defaults suit a large database. This one is small, is rarely read, and forgets most of what it is given.

use rocksdb::{BlockBasedOptions, Cache, DBCompressionType, DBRecoveryMode, InfoLogger, LogLevel, Options};

use super::ledger;

const MIB: usize = 1 << 20;

pub fn options() -> Result<Options, rocksdb::Error> {
    // Each read sorts the range tombstones in memory, and they are too small to fill a write buffer.
    let mut options = Options::default().get_options_from_string("memtable_max_range_deletions=1000")?;

    // The only mode that survives every torn write. The ledger tells those from damage.
    options.set_wal_recovery_mode(DBRecoveryMode::PointInTime);
    ledger::configure(&mut options);

    // The write buffer also sets how much is preallocated for a write-ahead log, and when that is deleted.
    options.set_write_buffer_size(2 * MIB);
    options.set_max_write_buffer_number(4);
    options.set_target_file_size_base(8 * MIB as u64);
    options.set_max_bytes_for_level_base(16 * MIB as u64);
    options.set_max_manifest_file_size(MIB);
    options.set_manifest_preallocation_size(64 << 10);
    options.set_compaction_readahead_size(256 << 10);
    options.set_compression_type(DBCompressionType::None);
    let mut tables = BlockBasedOptions::default();
    tables.set_block_cache(&Cache::new_lru_cache(MIB));
    tables.set_block_size(16 << 10);
    options.set_block_based_table_factory(&tables);
    options.set_max_file_opening_threads(1);

    // In place of log files in the store's directory.
    options.set_info_logger(InfoLogger::new_callback_logger(LogLevel::Warn, |level, text| match level {
        LogLevel::Error | LogLevel::Fatal => tracing::warn!(text, "RocksDB reports an error"),
        _ => tracing::debug!(text, "RocksDB reports"),
    }));
    options.set_stats_dump_period_sec(0);
    options.set_stats_persist_period_sec(0);
    Ok(options)
}
