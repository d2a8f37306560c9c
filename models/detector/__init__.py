"""The landmark detectors, YOLOv8n and Faster R-CNN: their data, training and export."""

import os

# Ultralytics reads these as it is imported. Without them it probes the network, sends analytics
# and installs packages.
os.environ["YOLO_OFFLINE"] = "true"
os.environ["YOLO_AUTOINSTALL"] = "false"
os.environ["YOLO_VERBOSE"] = "false"
