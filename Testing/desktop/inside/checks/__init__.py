"""Each public function of these files is one test. They share one application, and each gets an empty folder."""
