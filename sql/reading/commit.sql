SELECT sha256, record FROM $stored_commits WHERE snapshot = $number;
