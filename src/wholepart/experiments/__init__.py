"""The papers' tables, each as one job."""
