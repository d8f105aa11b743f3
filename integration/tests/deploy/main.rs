//! What Tenure is shipped as: the packages under a real systemd, the image under Compose, and the Helm chart.

mod api_server;
mod chart;
mod common;
mod compose;
mod kubelet;
mod packages;
mod pods;
