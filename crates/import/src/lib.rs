//! Turns other tools' files into manifests.
