"""What classifying and regressing share: cases in, and an answer for each case or each step."""
