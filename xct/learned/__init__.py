"""What the methods that learn a volume from a few views have in common: settings, models, trainers and tables."""
