"""Models and sample files in, validated: all that is wrong with an upload is found here."""
