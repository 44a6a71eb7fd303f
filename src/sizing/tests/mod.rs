mod division;
mod elastic;
mod one_pass;
mod saved_state;
