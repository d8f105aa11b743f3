//! openraft storage for many groups on one RocksDB.
