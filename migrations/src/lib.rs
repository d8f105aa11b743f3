//! Tenure's store format versions.
