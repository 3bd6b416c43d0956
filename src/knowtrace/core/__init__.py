"""What every stage needs: errors, file helpers, the layout of a study and its params."""
