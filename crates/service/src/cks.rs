//! Keeping the CKS files current.
